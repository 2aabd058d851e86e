//! GLUE 1.3 and GLUE 2 descriptions of a cluster, in LDIF.
