@id("github")
permit (principal, action in Action::"github", resource);

@id("merge") @ask
forbid (principal, action in Action::"merges", resource);

@id("deletion") @ask
forbid (principal, action in Action::"github", resource)
when { action in Action::"deletions" || context.derived.deletes };

// With no branch named, GitHub writes to the default one.
@id("default-branch") @ask
forbid (principal, action in Action::"commits", resource)
when { ["", "HEAD", resource.default_branch].contains(context.derived.branch) };
