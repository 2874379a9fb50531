"""C++, Rust and Cython names."""
