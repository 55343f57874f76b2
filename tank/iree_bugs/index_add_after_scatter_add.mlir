func.func @forward(%arg0: !torch.vtensor<[2,?,?,2],si64>, %arg1: !torch.vtensor<[2,?,?,2],si64>, %arg2: !torch.vtensor<[2,?,?,2],si64>, %arg3: !torch.vtensor<[?],si64>) -> !torch.vtensor<[2,?,?,2],si64> attributes {torch.assume_strict_symbolic_shapes} {
  %true = torch.constant.bool true
  %none = torch.constant.none
  %int-2 = torch.constant.int -2
  %0 = torch.aten.scatter_add %arg0, %int-2, %arg1, %arg2 : !torch.vtensor<[2,?,?,2],si64>, !torch.int, !torch.vtensor<[2,?,?,2],si64>, !torch.vtensor<[2,?,?,2],si64> -> !torch.vtensor<[2,?,?,2],si64>
  %1 = torch.prim.ListConstruct %none, %none, %arg3 : (!torch.none, !torch.none, !torch.vtensor<[?],si64>) -> !torch.list<optional<vtensor>>
  %2 = torch.aten.index_put %0, %1, %0, %true : !torch.vtensor<[2,?,?,2],si64>, !torch.list<optional<vtensor>>, !torch.vtensor<[2,?,?,2],si64>, !torch.bool -> !torch.vtensor<[2,?,?,2],si64>
  return %2 : !torch.vtensor<[2,?,?,2],si64>
}
