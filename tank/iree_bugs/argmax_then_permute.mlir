func.func @forward(%arg0: !torch.vtensor<[2,2,1,1],f32>) -> !torch.vtensor<[1,2,2],si64> attributes {torch.assume_strict_symbolic_shapes} {
  %int0 = torch.constant.int 0
  %int1 = torch.constant.int 1
  %int2 = torch.constant.int 2
  %int-2 = torch.constant.int -2
  %false = torch.constant.bool false
  %values, %indices = torch.aten.max.dim %arg0, %int-2, %false : !torch.vtensor<[2,2,1,1],f32>, !torch.int, !torch.bool -> !torch.vtensor<[2,2,1],f32>, !torch.vtensor<[2,2,1],si64>
  %0 = torch.prim.ListConstruct %int2, %int1, %int0 : (!torch.int, !torch.int, !torch.int) -> !torch.list<int>
  %1 = torch.aten.permute %indices, %0 : !torch.vtensor<[2,2,1],si64>, !torch.list<int> -> !torch.vtensor<[1,2,2],si64>
  return %1 : !torch.vtensor<[1,2,2],si64>
}
