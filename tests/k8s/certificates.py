"""Certificates for a TLS Secret, as an admin or cert-manager would make them."""

import subprocess

HOSTS = ["nccl-triage-operator.nccl-triage.svc", "nccl-triage.nccl-triage.svc"]


def issue(folder):
    """Write a new tls.crt and tls.key, and return the former. The folder's CA is made once."""
    folder.mkdir(exist_ok=True)

    def certify(name, *options):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.crt", "-subj", f"/CN={name}"]
        command = ["openssl", "req", "-x509", "-days", "2", *key, *files, *options]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    if not (folder / "ca.crt").exists():
        certify("ca", "-addext", "keyUsage=keyCertSign")
    names = ",".join(f"DNS:{host}" for host in HOSTS)
    signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    certify("tls", *signed, "-addext", f"subjectAltName={names}")
    return (folder / "tls.crt").read_text()
