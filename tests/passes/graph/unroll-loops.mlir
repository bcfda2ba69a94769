// RUN: opc opt %s -p unroll-loops

// CHECK-LABEL: @elementwise_steps_are_written_out
// CHECK-NOT: graph.for
// CHECK: graph.slice %c start [0]
// CHECK: graph.slice %c start [2]
graph.func @elementwise_steps_are_written_out(%x: f32[n], %c: f32[3]) version 4 {
  %r = graph.for i < 3 carries %y = %x : f32[n] {
    %term = graph.slice %c start [i] step [1] : f32[1]
    %scaled = graph.multiply %y, %x : f32[n]
    %next = graph.add %scaled, %term : f32[n]
    graph.yield %next
  }
  graph.return %r
}

// CHECK-LABEL: @collected_rows_are_joined
// CHECK-NOT: graph.for
// CHECK: graph.concat %{{.*}}, %{{.*}} axis 0 : f32[2, n]
graph.func @collected_rows_are_joined(%x: f32[n]) version 4 {
  %last, %rows = graph.for i < 2 carries %y = %x : f32[n], f32[2, n] {
    %next = graph.multiply %y, %x : f32[n]
    graph.yield %next, %next
  }
  graph.return %rows
}

// CHECK-LABEL: @many_steps_stay_a_loop
// CHECK: graph.for
graph.func @many_steps_stay_a_loop(%x: f32[n]) version 4 {
  %r = graph.for i < 100 carries %y = %x : f32[n] {
    %next = graph.multiply %y, %x : f32[n]
    graph.yield %next
  }
  graph.return %r
}

// CHECK-LABEL: @steps_that_move_elements_stay_a_loop
// CHECK: graph.for
graph.func @steps_that_move_elements_stay_a_loop(%x: f32[64]) version 4 {
  %r = graph.for i < 10 carries %y = %x : f32[64] {
    %reversed = graph.slice %y start [63] step [-1] : f32[64]
    %next = graph.multiply %y, %reversed : f32[64]
    graph.yield %next
  }
  graph.return %r
}
