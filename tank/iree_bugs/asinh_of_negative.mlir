func.func @forward(%arg0: !torch.vtensor<[2,2,2,2],f32>) -> !torch.vtensor<[2,2,2,2],f32> attributes {torch.assume_strict_symbolic_shapes} {
  %0 = torch.aten.asinh %arg0 : !torch.vtensor<[2,2,2,2],f32> -> !torch.vtensor<[2,2,2,2],f32>
  return %0 : !torch.vtensor<[2,2,2,2],f32>
}
