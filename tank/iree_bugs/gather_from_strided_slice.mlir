func.func @forward(%arg0: !torch.vtensor<[5,1,1],si64>, %arg1: !torch.vtensor<[5,1,2],f32>) -> !torch.vtensor<[5,1,1],f32> attributes {torch.assume_strict_symbolic_shapes} {
  %false = torch.constant.bool false
  %int-3 = torch.constant.int -3
  %int0 = torch.constant.int 0
  %int2 = torch.constant.int 2
  %int3 = torch.constant.int 3
  %0 = torch.aten.slice.Tensor %arg1, %int2, %int0, %int3, %int3 : !torch.vtensor<[5,1,2],f32>, !torch.int, !torch.int, !torch.int, !torch.int -> !torch.vtensor<[5,1,1],f32>
  %1 = torch.aten.gather %0, %int-3, %arg0, %false : !torch.vtensor<[5,1,1],f32>, !torch.int, !torch.vtensor<[5,1,1],si64>, !torch.bool -> !torch.vtensor<[5,1,1],f32>
  return %1 : !torch.vtensor<[5,1,1],f32>
}
