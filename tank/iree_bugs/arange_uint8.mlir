func.func @forward() -> !torch.vtensor<[2],ui8> attributes {torch.assume_strict_symbolic_shapes} {
  %false = torch.constant.bool false
  %int0 = torch.constant.int 0
  %int2 = torch.constant.int 2
  %int1 = torch.constant.int 1
  %cpu = torch.constant.device "cpu"
  %0 = torch.aten.arange.start_step %int0, %int2, %int1, %int0, %int0, %cpu, %false : !torch.int, !torch.int, !torch.int, !torch.int, !torch.int, !torch.Device, !torch.bool -> !torch.vtensor<[2],ui8>
  return %0 : !torch.vtensor<[2],ui8>
}
