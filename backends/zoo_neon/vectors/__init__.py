"""Values whose operators emit LLVM's vector instructions. It needs llvmlite alone, so planning may import it."""
