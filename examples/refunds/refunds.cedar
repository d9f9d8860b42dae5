@id("support-refunds-what-was-paid")
permit (principal in Role::"support", action == Action::"refund", resource)
when { resource.customer == context.derived.customer && context.derived.cents <= resource.paid_cents };

@id("over-100-dollars") @ask("manager") @scope("customer") @expires("4h")
forbid (principal, action == Action::"refund", resource)
when { context.derived.cents > 10000 };
