"""An agent with a tool, held to $0.25 a task and $5 a day however often it is restarted."""

from pearl_x402 import Pearl, PearlError, Step


def get_weather(location: str) -> dict[str, object]:
    """Get the current weather for a location.

    Args:
        location: A city, such as Paris.
    """
    return {"location": location, "temp_c": 21, "conditions": "partly cloudy"}


def show(step: Step) -> None:
    for call in step.reply.tool_calls:
        print(f"Step {step.number}: {call.name}({call.arguments})")


with Pearl(max_per_day="5") as pearl:
    try:
        run = pearl.run(
            "What's the weather in Paris?",
            tools=[get_weather],
            model="surplus/zai-org/glm-4.5",
            max_steps=6,
            max_cost="0.25",
            on_step=show,
        )
    except PearlError as error:
        raise SystemExit(f"Stopped: {error}") from None
    print(run.text)
    print(f"Spent ${run.usd} on {len(run.payments)} calls.")
