func.func @forward(%arg0: !torch.vtensor<[2,?,?],f32>) -> !torch.vtensor<[1,?,2],f32> attributes {torch.assume_strict_symbolic_shapes} {
  %int3 = torch.constant.int 3
  %0 = torch.aten.unsqueeze %arg0, %int3 : !torch.vtensor<[2,?,?],f32>, !torch.int -> !torch.vtensor<[2,?,?,1],f32>
  %int3_0 = torch.constant.int 3
  %int0 = torch.constant.int 0
  %int1 = torch.constant.int 1
  %int2 = torch.constant.int 2
  %1 = torch.prim.ListConstruct %int3_0, %int0, %int1, %int2 : (!torch.int, !torch.int, !torch.int, !torch.int) -> !torch.list<int>
  %2 = torch.aten.permute %0, %1 : !torch.vtensor<[2,?,?,1],f32>, !torch.list<int> -> !torch.vtensor<[1,2,?,?],f32>
  %int1_1 = torch.constant.int 1
  %3 = torch.aten.size.int %arg0, %int1_1 : !torch.vtensor<[2,?,?],f32>, !torch.int -> !torch.int
  %4 = torch.aten.mul.int %3, %3 : !torch.int, !torch.int -> !torch.int
  %int2_2 = torch.constant.int 2
  %int3_3 = torch.constant.int 3
  %int1_4 = torch.constant.int 1
  %int0_5 = torch.constant.int 0
  %5 = torch.prim.ListConstruct %int2_2, %int3_3, %int1_4, %int0_5 : (!torch.int, !torch.int, !torch.int, !torch.int) -> !torch.list<int>
  %6 = torch.aten.permute %2, %5 : !torch.vtensor<[1,2,?,?],f32>, !torch.list<int> -> !torch.vtensor<[?,?,2,1],f32>
  %int1_6 = torch.constant.int 1
  %int2_7 = torch.constant.int 2
  %7 = torch.prim.ListConstruct %int1_6, %4, %int2_7 : (!torch.int, !torch.int, !torch.int) -> !torch.list<int>
  %8 = torch.aten.view %6, %7 : !torch.vtensor<[?,?,2,1],f32>, !torch.list<int> -> !torch.vtensor<[1,?,2],f32>
  return %8 : !torch.vtensor<[1,?,2],f32>
}
