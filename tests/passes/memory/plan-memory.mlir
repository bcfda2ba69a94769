// RUN: opc opt %s -p plan-memory

builtin.module attributes {graph.stage = "kernel"} {

// CHECK-LABEL: @temporaries_reuse_slots
// CHECK-NEXT: kernel.workspace bytes 896
// CHECK-NEXT: %a = kernel.alloc offset 0
// CHECK-NEXT: %b = kernel.alloc offset 448
// CHECK-NEXT: %c = kernel.alloc offset 0
// CHECK-NEXT: %out = kernel.alloc may_overwrite [0] :
graph.func @temporaries_reuse_slots(%x: f32[100]) {
  %a = kernel.alloc : f32[100]
  %b = kernel.alloc : f32[100]
  %c = kernel.alloc : f32[10]
  %out = kernel.alloc : f32[100]
  kernel.launch title "1" { %0 = kernel.load %x offset 0 : f32[] kernel.store %a, %0 offset 0 }
  kernel.launch title "2" { %0 = kernel.load %a offset 0 : f32[] kernel.store %b, %0 offset 0 }
  kernel.launch title "3" { %0 = kernel.load %b offset 0 : f32[] kernel.store %c, %0 offset 0 }
  kernel.launch title "4" { %0 = kernel.load %c offset 0 : f32[] kernel.store %out, %0 offset 0 }
  graph.return %out
}

// CHECK-LABEL: @an_argument_read_elsewhere_is_not_overwritten
// CHECK: kernel.alloc may_overwrite [1] :
graph.func @an_argument_read_elsewhere_is_not_overwritten(%x: f32[9], %y: f32[9]) {
  %out = kernel.alloc : f32[9]
  kernel.launch title "k" {
    kernel.parallel over [i < 9] {
      %0 = kernel.load %x offset 32 - 4*i : f32[]
      %1 = kernel.load %y offset 4*i : f32[]
      %2 = graph.add %0, %1 : f32[]
      kernel.store %out, %2 offset 4*i
    }
  }
  graph.return %out
}

}
