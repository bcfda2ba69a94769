// RUN: opc opt %s -p widen,narrow-operands

graph.func @views(%x: bf16[8, 4], %w: bf16[6, 4]) version 1 {
  %twice = graph.add %x, %x : bf16[8, 4]
  %across = graph.transpose %w axes [1, 0] : bf16[4, 6]
  %y = graph.matmul %twice, %across : bf16[8, 6]
  graph.return %y
}
// CHECK:      [[SUM:%\w+]] = graph.add {{.*}} : f32[8, 4]
// CHECK-NEXT: [[ROUNDED:%\w+]] = graph.cast [[SUM]] : bf16[8, 4]
// CHECK-NEXT: [[VIEW:%\w+]] = graph.transpose %w axes [1, 0] : bf16[4, 6]
// CHECK-NEXT: [[LEFT:%\w+]] = graph.cast [[ROUNDED]] : f32[8, 4]
// CHECK-NEXT: [[RIGHT:%\w+]] = graph.cast [[VIEW]] : f32[4, 6]
// CHECK-NEXT: graph.matmul [[LEFT]], [[RIGHT]] : f32[8, 6]
