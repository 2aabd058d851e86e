//! The DRMAA 1.0 C binding.
