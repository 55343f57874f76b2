func.func @forward(%arg0: !torch.vtensor<[2,1,2,2,2],ui8>, %arg1: !torch.vtensor<[2],ui8>) -> !torch.vtensor<[2,1,2,2,2],ui8> attributes {torch.assume_strict_symbolic_shapes} {
  %str = torch.constant.str "trunc"
  %0 = torch.aten.div.Tensor_mode %arg0, %arg1, %str : !torch.vtensor<[2,1,2,2,2],ui8>, !torch.vtensor<[2],ui8>, !torch.str -> !torch.vtensor<[2,1,2,2,2],ui8>
  return %0 : !torch.vtensor<[2,1,2,2,2],ui8>
}
