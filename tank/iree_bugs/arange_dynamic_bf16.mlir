func.func @forward(%arg0: !torch.vtensor<[?],f32>) -> !torch.vtensor<[?],bf16> attributes {torch.assume_strict_symbolic_shapes} {
  %false = torch.constant.bool false
  %int15 = torch.constant.int 15
  %int1 = torch.constant.int 1
  %int0 = torch.constant.int 0
  %0 = torch.aten.size.int %arg0, %int0 : !torch.vtensor<[?],f32>, !torch.int -> !torch.int
  %cpu = torch.constant.device "cpu"
  %1 = torch.aten.arange.start_step %int0, %0, %int1, %int15, %int0, %cpu, %false : !torch.int, !torch.int, !torch.int, !torch.int, !torch.int, !torch.Device, !torch.bool -> !torch.vtensor<[?],bf16>
  return %1 : !torch.vtensor<[?],bf16>
}
