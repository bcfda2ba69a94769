// RUN: opc opt %s -p distribute

// CHECK-LABEL: @the_terms_of_a_float_sum_are_added_in_order
// CHECK: %[[TERMS:.*]] = graph.for i1 < 1000 : f32[1000, 1] {
// CHECK: graph.exp
// CHECK: graph.for i < 1000 carries
// CHECK-NEXT: graph.slice %[[TERMS]] start [i, 0]
// CHECK-NOT: graph.exp
// CHECK: graph.return
graph.func @the_terms_of_a_float_sum_are_added_in_order(%x: f32[1000], %y: f32[1]) version 4 {
  %r = graph.for i < 1000 carries %sum = %y : f32[1] {
    %one = graph.slice %x start [i] step [1] : f32[1]
    %term = graph.exp %one : f32[1]
    %next = graph.add %sum, %term : f32[1]
    graph.yield %next
  }
  graph.return %r
}

// CHECK-LABEL: @a_count_becomes_a_reduction_of_each_block
// CHECK: graph.for i_block < (n + 65535) floordiv 65536 carries
// CHECK-NEXT: graph.for i1 < min(n - 65536*i_block, 65536) :
// CHECK: graph.reduce
// CHECK-NOT: graph.for
// CHECK: graph.return
graph.func @a_count_becomes_a_reduction_of_each_block(%x: bool[n], %y: i64[]) version 4 {
  %r = graph.for i < n carries %count = %y : i64[] {
    %one = graph.slice %x start [i] step [1] : bool[1]
    %flag = graph.reshape %one : bool[]
    %term = graph.cast %flag : i64[]
    %next = graph.add %count, %term : i64[]
    graph.yield %next
  }
  graph.return %r
}
