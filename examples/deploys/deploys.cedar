@id("engineers-deploy-tested-builds")
permit (principal in Role::"engineer", action == Action::"deploy", resource)
when { context.facts.build.tests_passed };

@id("production") @ask("release-manager") @quorum("2") @independent @expires("1h")
forbid (principal, action == Action::"deploy", resource)
unless { context.args.environment == "staging" };
