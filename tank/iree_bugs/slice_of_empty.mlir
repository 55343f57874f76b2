func.func @forward(%arg0: !torch.vtensor<[1,0,2],f32>) -> !torch.vtensor<[1,0,0],f32> attributes {torch.assume_strict_symbolic_shapes} {
  %int1 = torch.constant.int 1
  %int15 = torch.constant.int 15
  %int13 = torch.constant.int 13
  %int2 = torch.constant.int 2
  %int0 = torch.constant.int 0
  %int9223372036854775807 = torch.constant.int 9223372036854775807
  %int3 = torch.constant.int 3
  %0 = torch.aten.slice.Tensor %arg0, %int0, %int0, %int9223372036854775807, %int3 : !torch.vtensor<[1,0,2],f32>, !torch.int, !torch.int, !torch.int, !torch.int -> !torch.vtensor<[1,0,2],f32>
  %1 = torch.aten.slice.Tensor %0, %int2, %int13, %int15, %int1 : !torch.vtensor<[1,0,2],f32>, !torch.int, !torch.int, !torch.int, !torch.int -> !torch.vtensor<[1,0,0],f32>
  return %1 : !torch.vtensor<[1,0,0],f32>
}
