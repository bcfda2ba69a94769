// RUN: opc opt %s -p hoist-invariants

// CHECK-LABEL: @work_leaves_every_loop_that_does_not_change_it
// CHECK-NEXT: %scale = graph.exp %y
// CHECK-NEXT: graph.for i < 9
// CHECK-NEXT: %shift = graph.multiply %a, %scale
// CHECK-NEXT: graph.for j < 9
graph.func @work_leaves_every_loop_that_does_not_change_it(%x: f32[n], %y: f32[n]) version 4 {
  %r = graph.for i < 9 carries %a = %x : f32[n] {
    %s = graph.for j < 9 carries %b = %a : f32[n] {
      %scale = graph.exp %y : f32[n]
      %shift = graph.multiply %a, %scale : f32[n]
      %c = graph.add %b, %shift : f32[n]
      graph.yield %c
    }
    graph.yield %s
  }
  graph.return %r
}

// A loop of no iterations must raise nothing, and read nothing.
// CHECK-LABEL: @what_can_fail_stays
// CHECK-NEXT: graph.for i < n
// CHECK-NEXT: graph.slice
// CHECK-NEXT: graph.gather
graph.func @what_can_fail_stays(%x: f32[n], %at: i64[1], %y: f32[1]) version 4 {
  %r = graph.for i < n carries %a = %y : f32[1] {
    %first = graph.slice %x start [0] step [1] : f32[1]
    %found = graph.gather %x, %at axes [0] : f32[1]
    %b = graph.add %first, %found : f32[1]
    graph.yield %b
  }
  graph.return %r
}
