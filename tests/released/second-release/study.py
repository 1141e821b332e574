def devices_used(problem, plan):
    return len({slot.device for slot in plan.tasks})
