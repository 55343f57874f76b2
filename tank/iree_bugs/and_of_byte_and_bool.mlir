func.func @forward(%arg0: !torch.vtensor<[2,2],ui8>, %arg1: !torch.vtensor<[2,2],i1>) -> !torch.vtensor<[2,2],ui8> attributes {torch.assume_strict_symbolic_shapes} {
  %0 = torch.aten.bitwise_and.Tensor %arg0, %arg1 : !torch.vtensor<[2,2],ui8>, !torch.vtensor<[2,2],i1> -> !torch.vtensor<[2,2],ui8>
  return %0 : !torch.vtensor<[2,2],ui8>
}
