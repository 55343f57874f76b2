func.func @forward(%arg0: !torch.vtensor<[1],f32>, %arg1: !torch.vtensor<[],si64>, %arg2: !torch.vtensor<[1],si64>) -> !torch.vtensor<[],f32> attributes {torch.assume_strict_symbolic_shapes} {
  %int1 = torch.constant.int 1
  %int0 = torch.constant.int 0
  %false = torch.constant.bool false
  %none = torch.constant.none
  %int4 = torch.constant.int 4
  %0 = torch.aten.Int.Tensor %arg1 : !torch.vtensor<[],si64> -> !torch.int
  %1 = torch.aten.arange.start_step %int0, %0, %int1, %int4, %none, %none, %none : !torch.int, !torch.int, !torch.int, !torch.int, !torch.none, !torch.none, !torch.none -> !torch.vtensor<[?],si64>
  %2 = torch.aten.index_select %arg2, %int0, %1 : !torch.vtensor<[1],si64>, !torch.int, !torch.vtensor<[?],si64> -> !torch.vtensor<[?],si64>
  %3 = torch.aten.index_select %arg0, %int0, %2 : !torch.vtensor<[1],f32>, !torch.int, !torch.vtensor<[?],si64> -> !torch.vtensor<[?],f32>
  %4 = torch.prim.ListConstruct %int0 : (!torch.int) -> !torch.list<int>
  %5 = torch.aten.sum.dim_IntList %3, %4, %false, %none : !torch.vtensor<[?],f32>, !torch.list<int>, !torch.bool, !torch.none -> !torch.vtensor<[],f32>
  return %5 : !torch.vtensor<[],f32>
}
