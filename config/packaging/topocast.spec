# Wraps the tree that scripts/package has staged. Nothing in it is stripped, compiled or scanned for dependencies.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _binary_payload w2T0.xzdio

Name: topocast
Version: %{topocast_version}
Release: 1
Summary: Publishes a GPU cluster's topology to its schedulers
License: Apache-2.0
AutoReqProv: no
Requires: glibc >= 2.28, ca-certificates
Suggests: pdsh, infiniband-diags, curl

%description
topocast discovers how a GPU cluster is wired, and keeps Slurm's topology
files current. The package holds its own Python, in /opt/topocast.

%install
cp -a "%{staged}/." "%{buildroot}"
ln -sf /etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem "%{buildroot}/opt/topocast/ssl/cacert.pem"

%preun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    systemctl disable --now topocast.service || true
fi

%posttrans
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl try-restart topocast.service || true
fi

%files
%defattr(-,root,root,-)
%dir /etc/topocast
%config(noreplace) /etc/topocast/config.yaml
/etc/topocast/create-topology-update-script.sh
/opt/topocast
/usr/bin/topocast
/usr/bin/topograph
/usr/lib/systemd/system/topocast.service
/usr/share/topocast
/usr/share/bash-completion/completions/topocast
/usr/share/zsh/site-functions/_topocast
/usr/share/fish/vendor_completions.d/topocast.fish
%doc /usr/share/doc/topocast
