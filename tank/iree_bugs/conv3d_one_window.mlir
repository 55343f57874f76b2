func.func @forward(%arg0: !torch.vtensor<[2,8,1,2,?],f32>, %arg1: !torch.vtensor<[24,1,2,2,2],f32>) -> !torch.vtensor<[2,24,1,1,?],f32> attributes {torch.assume_strict_symbolic_shapes} {
  %int8 = torch.constant.int 8
  %false = torch.constant.bool false
  %int0 = torch.constant.int 0
  %int1 = torch.constant.int 1
  %none = torch.constant.none
  %int2 = torch.constant.int 2
  %int3 = torch.constant.int 3
  %0 = torch.prim.ListConstruct %int2, %int2, %int3 : (!torch.int, !torch.int, !torch.int) -> !torch.list<int>
  %1 = torch.prim.ListConstruct %int1, %int0, %int0 : (!torch.int, !torch.int, !torch.int) -> !torch.list<int>
  %2 = torch.prim.ListConstruct %int1, %int1, %int1 : (!torch.int, !torch.int, !torch.int) -> !torch.list<int>
  %3 = torch.prim.ListConstruct %int0, %int0, %int0 : (!torch.int, !torch.int, !torch.int) -> !torch.list<int>
  %4 = torch.aten.convolution %arg0, %arg1, %none, %0, %1, %2, %false, %3, %int8 : !torch.vtensor<[2,8,1,2,?],f32>, !torch.vtensor<[24,1,2,2,2],f32>, !torch.none, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool, !torch.list<int>, !torch.int -> !torch.vtensor<[2,24,1,1,?],f32>
  return %4 : !torch.vtensor<[2,24,1,1,?],f32>
}
