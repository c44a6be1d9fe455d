# Prometheus alert rules for nccl-triage. The file also serves as it is, under `rule_files`.
# Every replica of the service shows the same gauges, so each rule takes their maximum.
groups:
  - name: nccl-triage
    rules:
      - alert: NcclTriageDown
        expr: absent(nccl_triage_messages_waiting)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The nccl-triage service gives no metrics.
          description: While it is down, no faulty node is drained. Nodes keep their reports.
      - alert: NcclTriageControllerSilent
        expr: max by (cluster) (nccl_triage_controller_silence_seconds) > 300
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The controller of cluster {{ $labels.cluster }} is silent.
          description: No node there is drained or released. On Kubernetes, read the operator's log.
      - alert: NcclTriageRequestsFail
        expr: sum(rate(nccl_triage_responses_total{status=~"5.."}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The nccl-triage service answers with errors.
          description: Its database or its disk may be failing. Read its log.
      - alert: NcclTriageAnalysisLate
        expr: max(nccl_triage_analysis_delay_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Failed jobs are waiting for their verdicts.
          description: The service may be short of CPU or memory. Read its log.
      - alert: NcclTriageMessagesWaiting
        expr: max(nccl_triage_messages_waiting) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Slack messages are not being sent.
          description: Slack may be out of reach, or its token revoked. The messages are kept.
      - alert: NcclTriageNodeSilent
        expr: max by (cluster, node) (nccl_triage_node_silent) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} runs jobs and does not report.
          description: A fault on it would go unseen. Check its agent.
      - alert: NcclTriageKernelLogUnreadable
        expr: max by (cluster, node) (nccl_triage_node_kernel_log_readable) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The kernel log of node {{ $labels.node }} cannot be read.
          description: A GPU fault on it would go unseen. `nccl-triage nodes` says why.
      - alert: NcclTriageNodeTokenRefused
        expr: max by (cluster, node) (nccl_triage_node_token_refused) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The service refuses the token of node {{ $labels.node }}.
          description: The node keeps its reports until it has a new token.
      - alert: NcclTriageSpoolWaiting
        expr: max by (cluster, node) (nccl_triage_node_spool_waiting) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Reports are waiting on node {{ $labels.node }}.
          description: It cannot send them to the service. Read its agent's log.
      - alert: NcclTriageQuarantineProposed
        expr: max(nccl_triage_quarantines{state="proposed"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: A node is proposed for quarantine, and still takes jobs.
          description: Decide on the review page, or with `nccl-triage quarantine`.
