func.func @forward(%arg0: !torch.vtensor<[2],f32>) -> !torch.vtensor<[10,2],f32> attributes {torch.assume_strict_symbolic_shapes} {
  %float0.000000e00 = torch.constant.float 0.000000e+00
  %int8 = torch.constant.int 8
  %int0 = torch.constant.int 0
  %int-1 = torch.constant.int -1
  %int1 = torch.constant.int 1
  %0 = torch.prim.ListConstruct %int1, %int1 : (!torch.int, !torch.int) -> !torch.list<int>
  %1 = torch.aten.split_with_sizes %arg0, %0, %int-1 : !torch.vtensor<[2],f32>, !torch.list<int>, !torch.int -> !torch.list<vtensor>
  %2:2 = torch.prim.ListUnpack %1 : !torch.list<vtensor> -> !torch.vtensor<[1],f32>, !torch.vtensor<[1],f32>
  %3 = torch.prim.ListConstruct %int1, %int1 : (!torch.int, !torch.int) -> !torch.list<int>
  %4 = torch.aten.view %2#1, %3 : !torch.vtensor<[1],f32>, !torch.list<int> -> !torch.vtensor<[1,1],f32>
  %5 = torch.prim.ListConstruct %int0, %int1, %int8, %int1 : (!torch.int, !torch.int, !torch.int, !torch.int) -> !torch.list<int>
  %6 = torch.aten.constant_pad_nd %4, %5, %float0.000000e00 : !torch.vtensor<[1,1],f32>, !torch.list<int>, !torch.float -> !torch.vtensor<[10,2],f32>
  return %6 : !torch.vtensor<[10,2],f32>
}
