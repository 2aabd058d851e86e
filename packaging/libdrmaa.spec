# scripts/build-rpm fills the tree that this takes its files from, and defines the version.

# The files are finished, so nothing is to strip, split or compress them.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
# Every rpm reads gzip.
%global _binary_payload w6.gzdio
# The pkg-config files are optional, and must not pull pkg-config onto each node.
%global __requires_exclude ^/usr/bin/pkg-config$

Name: libdrmaa
Version: %{drmaa_version}
Release: 1
Summary: DRMAA 1.0 and DRMAA 2 on Slurm or on one machine
License: MIT OR Apache-2.0
Conflicts: slurm-drmaa
Conflicts: slurm-drmaa-devel

%description
A shared library through which programs such as Galaxy and Snakemake submit
and follow batch jobs, with its headers and the drmaa command. It takes the
place of slurm-drmaa, and is not tied to one Slurm release.

%install
mkdir -p %{buildroot}
cp -a %{_topdir}/tree/usr %{buildroot}
# rpm finds what a library requires and provides only if it is executable.
find %{buildroot}/usr/lib64 -maxdepth 1 -type f -exec chmod 755 {} +

%files
%license /usr/share/licenses/libdrmaa
%doc /usr/share/doc/libdrmaa
/usr/bin/*
/usr/include/*
/usr/lib64/*drmaa*
/usr/lib64/cmake/drmaa
/usr/lib64/pkgconfig/*
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/man/man1/*
/usr/share/zsh/site-functions/*
