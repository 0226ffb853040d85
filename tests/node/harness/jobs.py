from .waiting import until


def jobs_in(namespace):
    return f"/apis/batch/v1/namespaces/{namespace}/jobs"


def outcome(job):
    met = {each["type"] for each in job["status"].get("conditions", ()) if each["status"] == "True"}
    return min(met & {"Complete", "Failed"}, default=None)


def run_cron_job(fleet, namespace, name):
    """Runs it now, as `kubectl create job --from` does, and waits for it to succeed."""
    template = fleet.api.get(f"/apis/batch/v1/namespaces/{namespace}/cronjobs/{name}")["spec"]["jobTemplate"]
    job = fleet.api.create(jobs_in(namespace), {"metadata": {"generateName": f"{name}-"}, "spec": template["spec"]})
    assert until(lambda: outcome(fleet.api.get(f"{jobs_in(namespace)}/{job['metadata']['name']}"))) == "Complete"
