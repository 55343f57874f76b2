func.func @forward(%arg0: !torch.vtensor<[13,1,1,23],f32>, %arg1: !torch.vtensor<[13,1,1,2],f32>) -> !torch.vtensor<[13,1,1,23],f32> attributes {torch.assume_strict_symbolic_shapes} {
  %int1 = torch.constant.int 1
  %int22 = torch.constant.int 22
  %int20 = torch.constant.int 20
  %int3 = torch.constant.int 3
  %int9223372036854775807 = torch.constant.int 9223372036854775807
  %int-1 = torch.constant.int -1
  %int2 = torch.constant.int 2
  %0 = torch.aten.slice.Tensor %arg0, %int2, %int-1, %int9223372036854775807, %int2 : !torch.vtensor<[13,1,1,23],f32>, !torch.int, !torch.int, !torch.int, !torch.int -> !torch.vtensor<[13,1,1,23],f32>
  %1 = torch.aten.slice_scatter %0, %arg1, %int3, %int20, %int22, %int1 : !torch.vtensor<[13,1,1,23],f32>, !torch.vtensor<[13,1,1,2],f32>, !torch.int, !torch.int, !torch.int, !torch.int -> !torch.vtensor<[13,1,1,23],f32>
  return %1 : !torch.vtensor<[13,1,1,23],f32>
}
