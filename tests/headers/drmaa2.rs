//! `include/drmaa2.h`
