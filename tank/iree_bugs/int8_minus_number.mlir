func.func @forward(%arg0: !torch.vtensor<[2,2,2],si8>) -> !torch.vtensor<[2,2,2],si8> attributes {torch.assume_strict_symbolic_shapes} {
  %int-3 = torch.constant.int -3
  %int1 = torch.constant.int 1
  %0 = torch.aten.sub.Scalar %arg0, %int-3, %int1 : !torch.vtensor<[2,2,2],si8>, !torch.int, !torch.int -> !torch.vtensor<[2,2,2],si8>
  return %0 : !torch.vtensor<[2,2,2],si8>
}
