// RUN: opc opt %s -p unify-sizes

// CHECK-LABEL: @the_first_name_stays(%a: f32[n], %b: f32[n])
// CHECK-NEXT: graph.add %a, %b : f32[n]
graph.func @the_first_name_stays(%a: f32[n], %b: f32[m]) {
  graph.guard that [n == m]
  %0 = graph.add %a, %b : f32[m]
  graph.return %0
}

// CHECK-LABEL: @an_even_size_is_twice_a_new_one(%x: f32[2*n_part]) version 1 hints [n_part = 32]
// CHECK-NEXT: nn.glu %x axis 0 : f32[n_part]
graph.func @an_even_size_is_twice_a_new_one(%x: f32[n]) hints [n = 64] {
  graph.guard that [n == 2*(n floordiv 2)]
  %0 = nn.glu %x axis 0 : f32[n floordiv 2]
  graph.return %0
}

// CHECK-LABEL: @what_cannot_be_solved_stays
// CHECK-NEXT: graph.guard that [m*n == 6]
graph.func @what_cannot_be_solved_stays(%x: f32[n, m]) {
  graph.guard that [n*m == 6]
  graph.return %x
}

// CHECK-LABEL: @a_pinned_integer_is_a_constant
// CHECK-NEXT: graph.guard that [k == 3]
// CHECK-NEXT: graph.slice %x start [3] step [1] : f32[5]
graph.func @a_pinned_integer_is_a_constant(%x: f32[8], %k: int as k) {
  graph.guard that [k >= 0]
  graph.guard that [k == 3]
  %0 = graph.slice %x start [k] step [1] : f32[8 - k]
  graph.return %0
}
