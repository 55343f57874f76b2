func.func @forward(%arg0: !torch.vtensor<[?,1],si64>, %arg1: !torch.vtensor<[?,1],si64>) -> !torch.vtensor<[?,1],si64> attributes {torch.assume_strict_symbolic_shapes} {
  %0 = torch.aten.fmod.Tensor %arg0, %arg1 : !torch.vtensor<[?,1],si64>, !torch.vtensor<[?,1],si64> -> !torch.vtensor<[?,1],si64>
  return %0 : !torch.vtensor<[?,1],si64>
}
