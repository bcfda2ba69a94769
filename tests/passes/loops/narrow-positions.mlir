// RUN: opc opt %s -p narrow-positions

builtin.module attributes {graph.stage = "kernel"} {

// CHECK-LABEL: @two_indices_are_compared_by_their_difference
// CHECK-NOT: i64
// CHECK: graph.size value j - i - 2 : i32[]
graph.func @two_indices_are_compared_by_their_difference(%x: f32[n, n]) {
  %out = kernel.alloc : bool[n, n]
  kernel.launch title "k" {
    kernel.parallel over [i < n, j < n] {
      %row = graph.size value i : i64[]
      %column = graph.size value j : i64[]
      %two = graph.full value 2 : i64[]
      %last = graph.add %row, %two : i64[]
      %is_ahead = graph.greater %column, %last : bool[]
      kernel.store %out, %is_ahead offset n*i + j
    }
  }
  graph.return %out
}

// CHECK-LABEL: @a_label_is_limited_and_converted
// CHECK: graph.minimum
// CHECK-NEXT: graph.cast {{.*}} : i32[]
// CHECK-NEXT: graph.size value j : i32[]
graph.func @a_label_is_limited_and_converted(%labels: i64[n]) {
  %out = kernel.alloc : bool[n, 10]
  kernel.launch title "k" {
    kernel.parallel over [i < n, j < 10] {
      %label = kernel.load %labels offset 8*i : i64[]
      %column = graph.size value j : i64[]
      %is_label = graph.equal %column, %label : bool[]
      kernel.store %out, %is_label offset 10*i + j
    }
  }
  graph.return %out
}

}
