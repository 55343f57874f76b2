func.func @forward(%arg0: !torch.vtensor<[?,2,?],f32>, %arg1: !torch.vtensor<[?],si64>, %arg2: !torch.vtensor<[1,2,?],f32>) -> !torch.vtensor<[1,2,?],f32> attributes {torch.assume_strict_symbolic_shapes} {
  %true = torch.constant.bool true
  %none = torch.constant.none
  %int2 = torch.constant.int 2
  %int1 = torch.constant.int 1
  %int0 = torch.constant.int 0
  %int-1 = torch.constant.int -1
  %0 = torch.aten.select.int %arg0, %int0, %int-1 : !torch.vtensor<[?,2,?],f32>, !torch.int, !torch.int -> !torch.vtensor<[2,?],f32>
  %1 = torch.aten.size.int %arg0, %int0 : !torch.vtensor<[?,2,?],f32>, !torch.int -> !torch.int
  %2 = torch.prim.ListConstruct %int1, %int2, %1 : (!torch.int, !torch.int, !torch.int) -> !torch.list<int>
  %3 = torch.aten.view %0, %2 : !torch.vtensor<[2,?],f32>, !torch.list<int> -> !torch.vtensor<[1,2,?],f32>
  %4 = torch.prim.ListConstruct %none, %none, %arg1 : (!torch.none, !torch.none, !torch.vtensor<[?],si64>) -> !torch.list<optional<vtensor>>
  %5 = torch.aten.index_put %3, %4, %arg2, %true : !torch.vtensor<[1,2,?],f32>, !torch.list<optional<vtensor>>, !torch.vtensor<[1,2,?],f32>, !torch.bool -> !torch.vtensor<[1,2,?],f32>
  return %5 : !torch.vtensor<[1,2,?],f32>
}
