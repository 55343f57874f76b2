func.func @forward(%arg0: !torch.vtensor<[2,?,1],f32>, %arg1: !torch.vtensor<[?],si64>, %arg2: !torch.vtensor<[?,1],f32>) -> !torch.vtensor<[2,?],f32> attributes {torch.assume_strict_symbolic_shapes} {
  %true = torch.constant.bool true
  %none = torch.constant.none
  %false = torch.constant.bool false
  %int2 = torch.constant.int 2
  %int1 = torch.constant.int 1
  %0 = torch.aten.size.int %arg0, %int1 : !torch.vtensor<[2,?,1],f32>, !torch.int -> !torch.int
  %1 = torch.prim.ListConstruct %int1 : (!torch.int) -> !torch.list<int>
  %2 = torch.aten.sum.dim_IntList %arg2, %1, %false, %none : !torch.vtensor<[?,1],f32>, !torch.list<int>, !torch.bool, !torch.none -> !torch.vtensor<[?],f32>
  %3 = torch.prim.ListConstruct %int2, %0 : (!torch.int, !torch.int) -> !torch.list<int>
  %4 = torch.aten.view %2, %3 : !torch.vtensor<[?],f32>, !torch.list<int> -> !torch.vtensor<[2,?],f32>
  %5 = torch.prim.ListConstruct %none, %arg1 : (!torch.none, !torch.vtensor<[?],si64>) -> !torch.list<optional<vtensor>>
  %6 = torch.aten.index_put %4, %5, %4, %true : !torch.vtensor<[2,?],f32>, !torch.list<optional<vtensor>>, !torch.vtensor<[2,?],f32>, !torch.bool -> !torch.vtensor<[2,?],f32>
  return %6 : !torch.vtensor<[2,?],f32>
}
