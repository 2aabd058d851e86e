//! The DRMAA 2 C binding.
