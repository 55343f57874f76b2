func.func @forward(%arg0: !torch.vtensor<[2],si16>, %arg1: !torch.vtensor<[2],i1>) -> !torch.vtensor<[2],i1> attributes {torch.assume_strict_symbolic_shapes} {
  %0 = torch.aten.ge.Tensor %arg1, %arg0 : !torch.vtensor<[2],i1>, !torch.vtensor<[2],si16> -> !torch.vtensor<[2],i1>
  return %0 : !torch.vtensor<[2],i1>
}
