@id("orders")
permit (principal, action in [Action::"get_order", Action::"refund"], resource);

// `@ask` turns a forbid into a question, here for the run's requester.
@id("large-refund") @ask @expires("10m")
forbid (principal, action == Action::"refund", resource)
when { context.args.amount > 100 };

@id("refund-ceiling")
forbid (principal, action == Action::"refund", resource)
when { context.args.amount > 1000 };
