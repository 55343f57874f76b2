func.func @forward(%arg0: !torch.vtensor<[2,9],f32>) -> !torch.vtensor<[2,9],ui8> attributes {torch.assume_strict_symbolic_shapes} {
  %int0 = torch.constant.int 0
  %none = torch.constant.none
  %none_0 = torch.constant.none
  %none_1 = torch.constant.none
  %false = torch.constant.bool false
  %none_2 = torch.constant.none
  %0 = torch.aten._to_copy %arg0, %int0, %none, %none_0, %none_1, %false, %none_2 : !torch.vtensor<[2,9],f32>, !torch.int, !torch.none, !torch.none, !torch.none, !torch.bool, !torch.none -> !torch.vtensor<[2,9],ui8>
  return %0 : !torch.vtensor<[2,9],ui8>
}
