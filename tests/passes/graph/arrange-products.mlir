// RUN: opc opt %s -p arrange-products

// CHECK-LABEL: @a_matrix_times_a_vector_is_a_sum
graph.func @a_matrix_times_a_vector_is_a_sum(%a: f32[n, 80], %v: f32[80, 1]) {
  %y = graph.matmul %a, %v : f32[n, 1]
  graph.return %y
}
// CHECK-NOT: graph.matmul
// CHECK: graph.reduce

// CHECK-LABEL: @a_vector_times_a_matrix_adds_its_rows
graph.func @a_vector_times_a_matrix_adds_its_rows(%v: f32[1, 80], %b: f32[80, n]) {
  %y = graph.matmul %v, %b : f32[1, n]
  graph.return %y
}
// CHECK: graph.reduce {{.*}} axes [0]

// CHECK-LABEL: @rows_that_share_a_matrix_are_stacked
graph.func @rows_that_share_a_matrix_are_stacked(%x: f32[b, s, 80], %w: f32[1, 80, 40]) {
  %y = graph.matmul %x, %w : f32[b, s, 40]
  graph.return %y
}
// CHECK: graph.matmul {{.*}} : f32[1, b*s, 40]
