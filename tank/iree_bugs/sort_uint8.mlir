func.func @forward(%arg0: !torch.vtensor<[2,2,1,2],ui8>) -> !torch.vtensor<[2,2,1,2],ui8> attributes {torch.assume_strict_symbolic_shapes} {
  %int0 = torch.constant.int 0
  %true = torch.constant.bool true
  %values, %indices = torch.aten.sort %arg0, %int0, %true : !torch.vtensor<[2,2,1,2],ui8>, !torch.int, !torch.bool -> !torch.vtensor<[2,2,1,2],ui8>, !torch.vtensor<[2,2,1,2],si64>
  return %values : !torch.vtensor<[2,2,1,2],ui8>
}
