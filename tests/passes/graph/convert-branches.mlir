// RUN: opc opt %s -p convert-branches

// CHECK-LABEL: @a_store_on_one_side_becomes_a_selection
// CHECK-NOT: graph.if
// CHECK: %[[OLD:.*]] = graph.slice %a start [i]
// CHECK: %[[NEW:.*]] = graph.where %flag, %one, %[[OLD]]
// CHECK: graph.update_slice %a, %[[NEW]] start [i]
graph.func @a_store_on_one_side_becomes_a_selection(%x: f32[n], %flag: bool[]) version 4 {
  %r = graph.for i < n carries %a = %x : f32[n] {
    %b = graph.if %flag : f32[n] {
      %one = graph.full value 1.0 : f32[1]
      %set = graph.update_slice %a, %one start [i] step [1] : f32[n]
      graph.yield %set
    } else {
      graph.yield %a
    }
    graph.yield %b
  }
  graph.return %r
}

// CHECK-LABEL: @a_read_that_the_test_protects_stays_behind_it
// CHECK: graph.if that [n >= 1]
graph.func @a_read_that_the_test_protects_stays_behind_it(%x: f32[n], %y: f32[1]) version 4 {
  %r = graph.if that [n >= 1] : f32[1] {
    %first = graph.slice %x start [0] step [1] : f32[1]
    graph.yield %first
  } else {
    graph.yield %y
  }
  graph.return %r
}
