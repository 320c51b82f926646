"""Launching jobs, and watching them."""

import streamlit as st

from wgfarm.analysis.progress import Job
from wgfarm_dashboard import filters, markup, site, words
from wgfarm_dashboard.markup import Html, badge, small, tag, url
from wgfarm_dashboard.pages import launch

REFRESH_S = 1

_RESUMABLE = ("cancelled", "interrupted", "incomplete", "failed")


def draw() -> None:
    jobs = site.farm().jobs()[::-1]
    if site.writable():
        form, watch = st.columns([2, 3], gap="large")
    else:
        markup.notice(
            "This dashboard is read-only. Start it with WGFARM_PASSWORD set to launch jobs from here."
        )
        form, watch = None, st.container()
    with watch:
        if jobs:
            wanted = st.query_params.get("job")
            shown = next((job for job in jobs if str(job.number) == wanted), jobs[0])
            st.fragment(_progress, run_every=REFRESH_S if shown.active else None)(shown.number, shown.active)
            _list(jobs, shown)
        else:
            markup.heading(
                "No jobs yet", "A job runs in a process of its own, so closing this tab does not stop it."
            )
    if form:
        with form:
            launch.draw()


def _state(job: Job) -> Html:
    return markup.alarm("failed") if job.state == "failed" else badge(job.state, strong=job.active)


def _packages(job: Job) -> str:
    return (
        ", ".join(map(words.op, job.packages)) if len(job.packages) <= 4 else f"{len(job.packages)} packages"
    )


@markup.problems()
def _progress(number: int, was_active: bool) -> None:
    job = site.farm().job(number)
    if job.active != was_active:
        st.rerun()
    facts = [_packages(job), f"{words.count(job.measured, 'plan')} measured", words.duration(job.seconds)]
    markup.heading(
        markup.join(f"Job {number} ", _state(job)), " · ".join(facts if job.seconds else facts[:1])
    )
    if job.message:
        markup.notice(job.message, problem=job.state == "failed")
    names = words.DeviceNames(device.device for device in job.devices)
    if job.devices:
        markup.table(
            ["Device", "Progress", "Cases", "Failures"],
            [
                (
                    markup.join(names.inline(device.device), small(device.note)),
                    markup.bar(device.done / device.total),
                    f"{device.done:,} of {device.total:,}",
                    markup.alarm(f"{device.failures:,}") if device.failures else 0,
                )
                for device in job.devices
            ],
            numbers=(2, 3),
            short=True,
        )
    if job.active:
        markup.remark("Finding devices. " * (not job.devices), "Closing this tab does not stop the job.")
        if site.action("Cancel", icon=":material/stop:"):
            with st.spinner("Stopping. What has been measured stays."):
                site.farm().cancel(number)
            st.rerun()
    elif job.state in _RESUMABLE and site.action("Resume", icon=":material/play_arrow:"):
        site.farm().resume(number, detach=True)
        st.rerun()
    elif any(device.done for device in job.devices):
        markup.show(tag("a", "See the results →", href=url("")))


def _list(jobs: list[Job], shown: Job) -> None:
    markup.heading("All jobs")
    table = st.container()
    rows = [
        (
            tag("a", f"Job {job.number}", href=url("jobs", job=job.number), css="current" * (job is shown)),
            *(_state(job), _packages(job), words.moment(job.created)),
            words.NOTHING if job.active else words.duration(job.seconds),
            words.NOTHING if job.active else markup.alarm(f"{job.failures:,}") if job.failures else 0,
        )
        for job in filters.page_of(jobs)
    ]
    with table:
        markup.table(["Job", "State", "Packages", "Launched", "Took", "Failures"], rows, numbers=(4, 5))
