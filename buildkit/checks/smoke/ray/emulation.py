"""The aids that a Ray node needs under QEMU. They go to containers and Pods, never into an image."""

from buildkit.kuberay.pods import AGENT_PORT

# Under QEMU, Python is over ten times slower than Ray's timeouts allow for.
PATIENT = {
    "RAY_agent_register_timeout_ms": "900000",
    "RAY_worker_register_timeout_seconds": "900",
    "RAY_health_check_timeout_ms": "60000",
    "RAY_raylet_start_wait_time_s": "600",
    "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "900",
    "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": "900",
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "600",
    "RAY_SERVE_PROXY_HEALTH_CHECK_TIMEOUT_S": "600",
}
# An option of each Serve deployment. Serve replaces a replica that takes longer to answer.
PATIENT_REPLICA = {"health_check_timeout_s": 600}
# An idle node looks for new log files ten times a second, and reports its statistics every few seconds. That
# takes much of a small machine when the node is emulated, or one of a dozen.
QUIET = {
    "RAY_LOG_MONITOR_MANY_FILES_THRESHOLD": "0",
    "LOG_NAME_UPDATE_INTERVAL_S": "30",
    "REPORTER_UPDATE_INTERVAL_MS": "30000",
}
FIXED_PORTS = {"dashboard-agent-grpc-port": "52366", "runtime-env-agent-port": "52367"}
NODE_ID = "RAY_OVERRIDE_NODE_ID_FOR_TESTING"
# The raylet waits a fixed 15 s for its agent's port file, and then aborts. So this command, which goes before
# `ray start`, writes the file for it.
WRITE_PORT_FILE = f"""(until session=$(compgen -G '/tmp/ray/session_2*'); do sleep 1; done
printf {AGENT_PORT} >"$session/dashboard_agent_listen_port_${NODE_ID}") & """
