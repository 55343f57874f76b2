func.func @forward(%arg0: !torch.vtensor<[2,2],f32>, %arg1: !torch.vtensor<[7],si64>, %arg2: !torch.vtensor<[2,2],f32>, %arg3: !torch.vtensor<[5],si64>, %arg4: !torch.vtensor<[5,2],f32>) -> (!torch.vtensor<[7,2],f32>, !torch.vtensor<[1,2],i1>, !torch.vtensor<[7,2],f32>) attributes {torch.assume_strict_symbolic_shapes} {
  %0 = torch.prim.ListConstruct %arg1 : (!torch.vtensor<[7],si64>) -> !torch.list<optional<vtensor>>
  %1 = torch.aten.index.Tensor %arg0, %0 : !torch.vtensor<[2,2],f32>, !torch.list<optional<vtensor>> -> !torch.vtensor<[7,2],f32>
  %int-1 = torch.constant.int -1
  %false = torch.constant.bool false
  %2 = torch.aten._softmax %1, %int-1, %false : !torch.vtensor<[7,2],f32>, !torch.int, !torch.bool -> !torch.vtensor<[7,2],f32>
  %int-2 = torch.constant.int -2
  %3 = torch.prim.ListConstruct %int-2 : (!torch.int) -> !torch.list<int>
  %true = torch.constant.bool true
  %4 = torch.aten.any.dims %arg2, %3, %true : !torch.vtensor<[2,2],f32>, !torch.list<int>, !torch.bool -> !torch.vtensor<[1,2],i1>
  %5 = torch.prim.ListConstruct %arg3 : (!torch.vtensor<[5],si64>) -> !torch.list<optional<vtensor>>
  %false_0 = torch.constant.bool false
  %6 = torch.aten.index_put %1, %5, %arg4, %false_0 : !torch.vtensor<[7,2],f32>, !torch.list<optional<vtensor>>, !torch.vtensor<[5,2],f32>, !torch.bool -> !torch.vtensor<[7,2],f32>
  return %2, %4, %6 : !torch.vtensor<[7,2],f32>, !torch.vtensor<[1,2],i1>, !torch.vtensor<[7,2],f32>
}
