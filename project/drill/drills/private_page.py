"""20 logged-in users each ask twice for their own account, which is behind the page cache."""

from project.drill.counts import Count, DrillError
from project.drill.side import Side

USERS = [f"user-{number}" for number in range(20)]


def run(side: Side) -> list[Count]:
    sessions = {user: _sign_up(side, user) for user in USERS}
    seen = []
    for user in USERS * 2:
        response = side.web.request("account", headers={"Cookie": f"sessionid={sessions[user]}"})
        seen.append((user, response.json()["account"] if response.ok else None))
    leaks = sum(account not in (user, None) for user, account in seen)
    return [
        Count(f"pages with another user's account, of {len(seen)}", leaks, at_most=0),
        Count("requests that failed", sum(account is None for _, account in seen), at_most=0),
    ]


def _sign_up(side: Side, user: str) -> str:
    if not (response := side.web.request(f"sign-up/{user}", body="")).ok:
        raise DrillError(f"Signing up was answered with {response.status}.")
    return str(response.json()["session"])
