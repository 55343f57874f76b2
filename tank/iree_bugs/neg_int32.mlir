func.func @forward(%arg0: !torch.vtensor<[2,2,2,2],si32>) -> !torch.vtensor<[2,2,2,2],si32> attributes {torch.assume_strict_symbolic_shapes} {
  %0 = torch.aten.neg %arg0 : !torch.vtensor<[2,2,2,2],si32> -> !torch.vtensor<[2,2,2,2],si32>
  return %0 : !torch.vtensor<[2,2,2,2],si32>
}
