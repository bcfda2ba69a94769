// RUN: opc opt %s -p hoist-checks

// x[first + i], where a negative index counts from the end
// CHECK-LABEL: @a_loop_that_cannot_fail_has_no_check
// CHECK: graph.bind %first named "[[FIRST:.*]]"
// CHECK-NEXT: graph.if that [{{.*}}n - [[FIRST]] - 100 >= 0
// CHECK-NOT: graph.raise
// CHECK: graph.slice %x start [i + [[FIRST]]]
// CHECK: } else {
// CHECK: graph.raise
graph.func @a_loop_that_cannot_fail_has_no_check(%x: f32[n], %first: i64[], %y: f32[1]) version 4 {
  %zero = graph.full value 0 : i64[]
  %r = graph.for i < 100 carries %sum = %y : f32[1] {
    %step = graph.size value i : i64[]
    %given = graph.add %first, %step : i64[]
    %is_negative = graph.less %given, %zero : bool[]
    %length = graph.size value n : i64[]
    %wrapped = graph.add %given, %length : i64[]
    %index = graph.where %is_negative, %wrapped, %given : i64[]
    graph.bind %index named "at"
    graph.if that [at >= 0, at < n] {
      graph.yield
    } else {
      graph.raise error "IndexError"
      graph.yield
    }
    %one = graph.slice %x start [at] step [1] : f32[1]
    %next = graph.add %sum, %one : f32[1]
    graph.yield %next
  }
  graph.return %r
}
