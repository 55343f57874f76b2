func.func @forward(%arg0: !torch.vtensor<[9,6,2],f32>) -> (!torch.vtensor<[6,2],f32>, !torch.vtensor<[3,2,1],f32>) attributes {torch.assume_strict_symbolic_shapes} {
  %int-3 = torch.constant.int -3
  %0 = torch.prim.ListConstruct %int-3 : (!torch.int) -> !torch.list<int>
  %int1 = torch.constant.int 1
  %false = torch.constant.bool false
  %1 = torch.aten.var.correction %arg0, %0, %int1, %false : !torch.vtensor<[9,6,2],f32>, !torch.list<int>, !torch.int, !torch.bool -> !torch.vtensor<[6,2],f32>
  %int0 = torch.constant.int 0
  %int1_0 = torch.constant.int 1
  %int2 = torch.constant.int 2
  %2 = torch.aten.unfold %1, %int0, %int1_0, %int2 : !torch.vtensor<[6,2],f32>, !torch.int, !torch.int, !torch.int -> !torch.vtensor<[3,2,1],f32>
  return %1, %2 : !torch.vtensor<[6,2],f32>, !torch.vtensor<[3,2,1],f32>
}
