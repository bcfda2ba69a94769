// RUN: opc opt %s -p simplify-control

// CHECK-LABEL: @what_is_unchanged_or_unused_is_not_carried
// CHECK: graph.for i < n carries %a = %x : f32[n] {
// CHECK-NEXT: %next = graph.add %a, %y
// CHECK-NEXT: graph.yield %next
graph.func @what_is_unchanged_or_unused_is_not_carried(%x: f32[n], %y: f32[n]) version 4 {
  %r, %s, %t = graph.for i < n carries %a = %x, %same = %y, %unused = %x : f32[n], f32[n], f32[n] {
    %next = graph.add %a, %same : f32[n]
    %dead = graph.multiply %unused, %a : f32[n]
    graph.yield %next, %same, %dead
  }
  graph.return %r
}

// CHECK-LABEL: @a_flag_that_every_iteration_clears_is_not_carried
// CHECK: graph.where
// CHECK: graph.for i < n carries %a = %x : f32[n] {
graph.func @a_flag_that_every_iteration_clears_is_not_carried(%x: f32[n]) version 4 {
  %true = graph.full value true : bool[]
  %r, %is_first = graph.for i < n carries %a = %x, %flag = %true : f32[n], bool[] {
    %next = graph.negative %a : f32[n]
    %false = graph.full value false : bool[]
    graph.yield %next, %false
  }
  graph.return %r, %is_first
}

// CHECK-LABEL: @a_loop_that_never_stops_early_is_not_conditional
// CHECK: graph.for i < n carries %a = %x : f32[n] {
// CHECK-NOT: graph.if
graph.func @a_loop_that_never_stops_early_is_not_conditional(%x: f32[n]) version 4 {
  %true = graph.full value true : bool[]
  %on, %r = graph.for i < n while carries %go = %true, %a = %x : bool[], f32[n] {
    %b = graph.if that [i < n] : f32[n] {
      %negated = graph.negative %a : f32[n]
      graph.yield %negated
    } else {
      graph.yield %a
    }
    graph.yield %true, %b
  }
  graph.return %r
}

// CHECK-LABEL: @a_loop_that_may_raise_stays
// CHECK: graph.for i < n {
// CHECK: graph.raise
graph.func @a_loop_that_may_raise_stays(%x: f32[n]) version 4 {
  %r = graph.for i < n carries %a = %x : f32[n] {
    graph.if that [i == 5] {
      graph.raise error "ValueError"
      graph.yield
    }
    %b = graph.negative %a : f32[n]
    graph.yield %b
  }
  graph.return %x
}
