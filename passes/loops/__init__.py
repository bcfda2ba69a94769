"""From stage `fused` to loop nests, and the passes on those that every target shares."""
