// RUN: opc opt %s -p fuse,fold-views,tile-products --target cpu:x86-64-v3

// CHECK-LABEL: @producers_go_in_the_packing_and_consumers_in_the_store
graph.func @producers_go_in_the_packing_and_consumers_in_the_store(%a: f32[600, 1000], %b: f32[1000, 512], %bias: f32[512]) {
  %flipped = graph.negative %b : f32[1000, 512]
  %c = graph.matmul %a, %flipped : f32[600, 512]
  %y = graph.add %c, %bias : f32[600, 512]
  graph.return %y
}
// CHECK: kernel.launch
// CHECK: kernel.load %b
// CHECK-NEXT: graph.negative
// CHECK-NEXT: kernel.store
// CHECK: kernel.view %a {{.*}} strides [4000, 4]
// CHECK: kernel.multiply {{.*}} lanes 8 adds
// CHECK: kernel.load %bias
// CHECK-NEXT: graph.add
// CHECK-NOT: kernel.launch

// CHECK-LABEL: @a_constant_is_packed_beforehand
graph.func @a_constant_is_packed_beforehand(%a: f32[n, 3]) {
  %w = graph.constant key "w" : f32[2, 3]
  %transposed = graph.transpose %w axes [1, 0] : f32[3, 2]
  %y = graph.matmul %a, %transposed : f32[n, 2]
  graph.return %y
}
// CHECK-NOT: graph.constant
// CHECK: kernel.panels source "w" offset 0 shape [3, 2] strides [4, 12] : f32[1, 3, 8]

// CHECK-LABEL: @few_rows_read_the_matrix_where_it_is
graph.func @few_rows_read_the_matrix_where_it_is(%a: f32[3, 512], %b: f32[512, 1024]) {
  %y = graph.matmul %a, %b : f32[3, 1024]
  graph.return %y
}
// CHECK-NOT: kernel.load %b
// CHECK: kernel.view %b {{.*}} strides [64, 4096, 4]

// CHECK-LABEL: @few_rows_leave_a_transposed_matrix_as_it_lies
graph.func @few_rows_leave_a_transposed_matrix_as_it_lies(%a: f32[16, 512], %w: f32[1024, 512]) {
  %transposed = graph.transpose %w axes [1, 0] : f32[512, 1024]
  %y = graph.matmul %a, %transposed : f32[16, 1024]
  graph.return %y
}
// CHECK: kernel.transpose %a
// CHECK: kernel.view %w {{.*}} strides [2048, 4]

graph.resource key "w" type f32[2, 3] data "0x000000000000000000000000000000000000000000000000"
